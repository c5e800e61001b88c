import gc
import sys
from io import TextIOWrapper


def main() -> None:
    # Imports make no garbage, and looking for some takes a tenth of a short command's time.
    gc.set_threshold(100_000)
    from cltool.cli.app import app

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe gets the same bytes as --out, in any locale
    try:
        app(prog_name="cltool")
    finally:
        gc.freeze()  # nor is a last search at exit of any use


if __name__ == "__main__":
    main()
