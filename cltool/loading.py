"""Running the files that a user names with --plugin. No other code is ever loaded."""

import sys
from hashlib import sha256
from types import ModuleType

from cltool.errors import PLUGIN_PREFIX, InputError, place_in_plugin
from cltool.files import Paths, as_paths


def load_plugins(files: Paths) -> None:
    for path in as_paths(files):
        if not path.is_file():
            raise InputError(f"There is no plugin file at {path}.")
        name = f"{PLUGIN_PREFIX}{sha256(bytes(path.resolve())).hexdigest()[:12]}"
        # The settings' help texts are read from the source, which is found through sys.modules.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path.resolve())
        vars(module)["__sha256__"] = sha256(source := path.read_bytes()).hexdigest()
        try:
            exec(compile(source, module.__file__, "exec"), vars(module))
        except Exception as error:
            place = place_in_plugin(error) or f"{path}, line {getattr(error, 'lineno', None) or 1}"
            raise InputError(f"The plugin {place} failed: {type(error).__name__}: {error}") from error
