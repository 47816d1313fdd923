"""Finds an actor's class or function, builds it and describes it."""

import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from types import ModuleType
from typing import Any

from . import _pinning, _settings
from ._actor import OPTIONS_ATTRIBUTE, Actor, Options
from ._episodes import AgentFunction, AgentMethod, is_agent, is_agent_method
from ._errors import InvalidError, hint, install_advice
from ._functions import FunctionMethod, RewardFunction, made_by, makes_callables
from ._methods import Method, finish

_HOOKS = {
    "checkpoints": ("save", "load"),
    "exports_weights": ("export_weights",),
    "imports_weights": ("import_weights",),
    "sends_weights": ("send_weights",),
    "receives_weights": ("receive_weights",),
    "offloads": ("offload", "onload"),
    "estimates": ("_estimate_memory",),
}


@functools.cache
def load(source: str) -> ModuleType:
    """Imports a file, given by absolute path, or a module."""
    _pinning.install()
    return _import_file(source) if os.path.isabs(source) else _import_module(source)


def find(source: str, name: str) -> Any:
    """Returns the class or function of that name in a file or module."""
    module = load(source)
    target = getattr(module, name, None)
    if target is None:
        raise InvalidError(f'{source} has no class or function "{name}"; {hint(name, definitions(module))}')
    return target


def definitions(module: ModuleType) -> dict[str, Any]:
    """Returns the public classes and functions that a module has not imported from elsewhere."""
    return {
        name: value
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isroutine(value)) and not name.startswith("_")
        if f"{getattr(value, '__module__', '')}.".startswith(f"{module.__name__}.")
    }


def _import_module(name: str) -> ModuleType:
    sys.path.insert(1, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InvalidError(
            f"there is no module {name} in {os.getcwd()} or installed for {sys.executable}; "
            "install it, or name a file that ends in .py"
        ) from None


def _import_file(path: str) -> ModuleType:
    if not _pinning.is_file(path):
        raise InvalidError(f"there is no file {path}; check the path, and that workers can see the file")
    root, name = os.path.split(os.path.splitext(path)[0])
    package = ""
    while _pinning.is_file(os.path.join(root, "__init__.py")) and os.path.basename(root).isidentifier():
        root, folder = os.path.split(root)
        package = f"{folder}.{package}".rstrip(".")
    sys.path.insert(1, root)
    if package:
        # Last, as a package's own math.py or random.py must not hide the standard ones.
        sys.path.append(os.path.dirname(path))
        name = f"{package}.{name}"
    if getattr(sys.modules.get(name), "__file__", None) == path:  # another file has imported it
        return sys.modules[name]
    if not package and (
        not name.isidentifier() or name in sys.modules or getattr(importlib.util.find_spec(name), "origin", 0) != path
    ):
        name = "_callboard_actor_file"
        while name in sys.modules:
            name += "_"
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except ImportError as error:
        if not package or error.name != name:
            raise
        # The file imports from its package, whose __init__.py imports from the file. So that must come first.
        del sys.modules[name]
        return importlib.import_module(name)
    return module


class Built:
    """An actor that is ready to be described and called."""

    def __init__(self, name: str, actor: Actor, methods: dict[str, Method]) -> None:
        self.name, self.actor, self.methods = name, actor, methods
        self.overlapping = {name for name, method in methods.items() if method.options.overlaps}
        self.hooks = []
        for hook, needed in _HOOKS.items():
            missing = [each for each in needed if not self.implements(each)]
            if not missing:
                self.hooks.append(hook)
            elif len(missing) < len(needed):
                raise InvalidError(f"{name} needs both {' and '.join(needed)}, or neither; add {missing[0]}")

    def implements(self, hook: str) -> bool:
        return getattr(type(self.actor), hook) is not getattr(Actor, hook)

    def run_hook(self, name: str, *arguments: Any) -> Any:
        return finish(getattr(self.actor, name)(*arguments))

    def method(self, name: str) -> Method:
        if name not in self.methods:
            raise InvalidError(f'{self.name} has no method "{name}"; {hint(name, self.methods)}')
        return self.methods[name]

    def _concurrency(self) -> int:
        """Unless an agent's class gives it, it is as much as its episodes can take."""
        agents = [method.agent.concurrency for method in self.methods.values() if isinstance(method, AgentMethod)]
        givers = [each for each in (self.actor, *type(self.actor).__mro__) if "concurrency" in vars(each)]
        return min(agents) if agents and givers == [Actor] else self.actor.concurrency

    def describe(self) -> dict[str, Any]:
        uses_torch = "torch" in {*sys.modules, *(module.partition(".")[0] for module in self.actor.requires)}
        return {
            "name": self.name,
            "methods": [method.describe() for method in self.methods.values()],
            "hooks": self.hooks,
            "concurrency": self._concurrency(),
            "loads_any_layout": self.actor.loads_any_layout,
            "takes_adapters": self.actor.takes_adapters,
            "threaded": uses_torch,
            "nccl_group": uses_torch and self.actor.init_process_group,
        } | self.actor._declarations()


def build(name: str, target: Any, config: dict[str, Any], as_agent: bool = False) -> Built:
    """Makes an actor of a class or a function, and a model's config."""
    if isinstance(target, type) and issubclass(target, Actor):
        return describe_instance(name, _settings.construct(target, config))
    if isinstance(target, type) and not makes_callables(target):
        raise InvalidError(f"{name} is not an actor; write class {name}(callboard.Actor), or give it a __call__")
    if not callable(target):
        raise InvalidError(f"{name} is a {type(target).__name__}; name a class or a function")
    options = getattr(target, OPTIONS_ATTRIBUTE, None)
    if options and is_agent_method(target, options):
        return _describe_agent(AgentFunction(name, target, config), options)
    if options:
        _settings.fill([], config)
        return Built(name, Actor(), {each: Method(each, target, options) for each in _method_names(name)})
    if (made := made_by(target, config)) is not None:
        target, config = made, {}
    return describe_instance(
        name, (AgentFunction if is_agent(target, config, as_agent) else RewardFunction)(name, target, config)
    )


def _describe_agent(agent: AgentFunction, options: Options) -> Built:
    return Built(agent.name, agent, {each: AgentMethod(each, agent, options) for each in ("run", agent.name)})


def _method_names(function: str) -> list[str]:
    """A function answers to its own name, and to the one that pipelines call on a reward."""
    return ["score"] if function == "score" else ["score", function]


def describe_instance(name: str, actor: Actor) -> Built:
    """Finds the methods of an actor that has been constructed."""
    packages = dict.fromkeys(module.partition(".")[0] for module in actor.requires)
    if missing := [package for package in packages if importlib.util.find_spec(package) is None]:
        raise InvalidError(f"{name} needs {' and '.join(missing)}; {install_advice(*missing)}")
    if isinstance(actor, AgentFunction):
        return _describe_agent(actor, Options())
    if isinstance(actor, RewardFunction):
        return Built(actor.name, actor, {each: FunctionMethod(each, actor) for each in _method_names(actor.name)})
    # A method that overrides a marked one keeps its options.
    marked = {
        key: getattr(value, OPTIONS_ATTRIBUTE)
        for base in reversed(type(actor).__mro__)
        for key, member in vars(base).items()
        if hasattr(value := getattr(member, "__func__", member), OPTIONS_ATTRIBUTE)
    }
    if callable(run := getattr(actor, "run", None)) and is_agent_method(run, Options()):
        marked.setdefault("run", Options())
    if not marked:
        raise InvalidError(f"{name} has no methods to call; mark them with @callboard.method")
    return Built(name, actor, {key: _method_of(actor, key, marked[key]) for key in sorted(marked)})


def _method_of(actor: Actor, name: str, options: Options) -> Method:
    function = getattr(actor, name)
    if is_agent_method(function, options):
        return AgentMethod(name, AgentFunction(name, function, {}), options, actor)
    return Method(name, function, options)
