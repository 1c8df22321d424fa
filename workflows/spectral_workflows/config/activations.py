"""An activation as a user names it: built in, with parameters, or their own importable function."""

import hashlib
import inspect
import os
import pkgutil
import site
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

import spectral_core as sc
from spectral_core.model.activations import NAMES
from spectral_workflows import checks
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.activations import ActivationChoice

# Irregular, so that no point falls on a kink.
_PROBE = np.linspace(-4.1, 4.3, 41) + 1 / 173
# The source of each of the user's modules when a sweep last used it, in this Python session.
_SOURCES: WeakKeyDictionary[ModuleType, bytes] = WeakKeyDictionary()


def activation_choice(setting: str, entry: Any) -> ActivationChoice:
    if isinstance(entry, dict):
        if "function" in entry:
            checks.known_keys(f"{setting}.", entry, ("function", "derivative"))
            return _own_activation(setting, entry)
        parameters = dict(entry)
        return _built_in(setting, parameters.pop("name", None), parameters)
    if isinstance(entry, str) and (":" in entry or "." in entry):
        return _own_activation(setting, {"function": entry})
    return _built_in(setting, entry, {})


def _built_in(setting: str, name: Any, parameters: Mapping[str, Any]) -> ActivationChoice:
    try:
        checks.one_of(setting, name, NAMES)
    except UsageError as error:
        raise UsageError(f"{error}; or give your own as module:function") from None
    try:
        activation = sc.Activation.named(name, **parameters)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{setting}: {error}") from None
    return ActivationChoice(activation.name, "", cloudpickle.dumps(activation))


def _own_activation(setting: str, entry: Mapping[str, Any]) -> ActivationChoice:
    label = str(entry["function"]).replace(":", ".")
    paths = [str(entry[key]) for key in ("function", "derivative") if key in entry]
    found = [_resolve(setting, path) for path in paths]
    modules = [_module_of(path) for path in paths]
    try:
        if isinstance(found[0], sc.Activation):
            if len(entry) > 1:
                raise ValueError("it is an Activation, which has its derivative already")
            activation = found[0]
        else:
            derivative = found[1] if len(found) > 1 else _complex_step(found[0])
            activation = sc.Activation(found[0], derivative, name=label)
        return ActivationChoice(label, _fingerprint(activation, modules), _pickle_by_value(activation, modules))
    except Exception as error:  # The user's code may raise anything.
        raise UsageError(f"{setting}: can't use {entry['function']}: {_first_line(error)}") from None


def _resolve(setting: str, path: str) -> Any:
    # As under `python -m`, though last, so that the user's files can't hide a library.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        for module, source in list(_SOURCES.items()):
            if path.startswith((f"{module.__name__}:", f"{module.__name__}.")):
                _reload_if_edited(module, source)
        found = pkgutil.resolve_name(path)
        # A script can't be run again, and an edit doesn't change the one that is running.
        if _is_users_own(module := _module_of(path)) and module.__name__ != "__main__":
            _SOURCES[module] = Path(inspect.getfile(module)).read_bytes()
        return found
    except Exception as error:
        raise UsageError(
            f"{setting}: can't import {path} ({_first_line(error)}); give module:function, or one of {', '.join(NAMES)}"
        ) from None


def _reload_if_edited(module: ModuleType, before: bytes) -> None:
    """From the source: `importlib.reload` takes cached bytecode if an edit kept the file's size and second."""
    file = inspect.getfile(module)
    if sys.modules.get(module.__name__) is module and (source := Path(file).read_bytes()) != before:
        exec(compile(source, file, "exec"), vars(module))


def _module_of(path: str) -> ModuleType:
    name = path.partition(":")[0]
    while name not in sys.modules:
        name = name.rpartition(".")[0]
    return sys.modules[name]


def _complex_step(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """f′(x) = Im f(x + ih) / h, exact to round-off where f is analytic. Checked, since abs and the like are not."""

    def derivative(x: Any) -> Any:
        return np.imag(function(x + 1e-20j)) * 1e20

    slopes = (function(_PROBE + 1e-6) - function(_PROBE - 1e-6)) / 2e-6
    try:
        agrees = np.allclose(derivative(_PROBE), slopes, rtol=1e-6, atol=1e-7)
    except TypeError:
        agrees = False
    if not agrees:
        raise ValueError("its derivative can't be inferred; write {function:module:f,derivative:module:df}")
    return derivative


def _fingerprint(activation: sc.Activation, modules: list[ModuleType]) -> str:
    """The source of the user's modules, and some values, which also show a change in what those modules import."""
    digest = hashlib.sha256()
    for module in filter(_is_users_own, modules):
        digest.update(Path(inspect.getfile(module)).read_bytes())
    values = np.concatenate(activation.values_and_slopes(_PROBE))
    # Ten digits, which a different maths library leaves alone.
    digest.update(",".join(f"{value:.9e}" for value in values).encode())
    return digest.hexdigest()


def _pickle_by_value(activation: sc.Activation, modules: list[ModuleType]) -> bytes:
    """Workers then run the very code that was hashed, and need no copy of the file."""
    own = {sys.modules[module.__name__.partition(".")[0]] for module in modules if _is_users_own(module)}
    for package in own:
        cloudpickle.register_pickle_by_value(package)
    try:
        return bytes(cloudpickle.dumps(activation))
    finally:
        for package in own:
            cloudpickle.unregister_pickle_by_value(package)


def _is_users_own(module: ModuleType) -> bool:
    """Whether the module is a Python file outside the installed libraries."""
    path = Path(getattr(module, "__file__", None) or "")
    libraries = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)]
    return path.suffix == ".py" and not any(path.is_relative_to(folder) for folder in libraries)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
