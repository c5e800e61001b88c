import gc


def main() -> None:
    # Imports make no garbage, and looking for some takes a tenth of a short command's time.
    gc.set_threshold(100_000)
    from cltool.cli.app import app

    try:
        app(prog_name="cltool")
    finally:
        gc.freeze()  # nor is a last search at exit of any use


if __name__ == "__main__":
    main()
