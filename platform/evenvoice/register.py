"""The registries, in which built-in methods and users' own are found by name.

A method registers itself with a decorator, and a search space then names it:

    @register.loss("mae")
    def mae(predictions, labels):
        return (predictions - labels).abs().mean()

docs/own-methods.md gives the shape of each kind.
"""

import importlib
import inspect
import pickle
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

from evenvoice.errors import UserError, described
from evenvoice.plugin_sources import Sources, content_digest, sources_behind

ENTRY_POINTS = "evenvoice.plugins"
# A name becomes part of folders' names, tables' columns and MLflow's keys.
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")


@dataclass(frozen=True, kw_only=True)
class Method:
    """A registered head, loss, penalty, code, encoder, metric or importer."""

    name: str
    definition: Any
    """The class or function. The text `module:name` stands for one that is imported at its first use."""
    traits: Mapping[str, Any]
    """The decorator's keywords, with their defaults filled in."""
    origin: str
    """The name of the module that registered it."""
    sources: Sources = field(default_factory=dict, repr=False)
    """For a plug-in, the code of that module and of the user's own modules that it imports."""

    @property
    def is_built_in(self) -> bool:
        return self.origin.startswith("evenvoice.")

    @property
    def version(self) -> int | str:
        """What changes the keys of stored results. A plug-in's follows from its code."""
        if self.is_built_in:
            return self.traits["version"]
        # A notebook has no file. Its pickle holds the definition with all that it refers to.
        code = [(name, one.code) for name, one in sorted(self.sources.items())] or self.pickled()
        return content_digest(code, self.traits["version"])

    def load(self) -> Any:
        """The class or function itself."""
        if isinstance(self.definition, str):
            return pkgutil.resolve_name(self.definition)
        if isinstance(self.definition, bytes):
            return pickle.loads(self.definition)
        return self.definition

    def pickled(self) -> bytes:
        """The definition as it goes to a worker, which unpickles only those that it uses."""
        import cloudpickle

        return self.definition if isinstance(self.definition, bytes) else cloudpickle.dumps(self.load())


class Registry:
    """The methods of one kind. Calling it gives the decorator, and `registry[name]` gives a method."""

    def __init__(self, kind: str, built_ins: str, **traits: Any) -> None:
        """`built_ins` is the module, or the package of modules, in which evenvoice registers its own.

        `traits` are the decorator's keywords with their defaults. Every kind also has `version`: raise it
        with any change that alters a method's results, so that stored ones are not taken for new ones.
        """
        self.kind, self._built_ins, self._traits = kind, built_ins, {"version": 1} | traits
        self.methods: dict[str, Method] = {}
        """Those registered so far. Lookups first import the built-in and the installed ones."""

    def __call__[Definition](self, name: str, **traits: Any) -> Callable[[Definition], Definition]:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UserError(
                f"A {self.kind}'s name has up to 40 small letters, digits, `_` and `-`, and starts with "
                f'a letter, as in @register.{self.kind}("my_{self.kind}"). Given: {name!r}.'
            )
        if unknown := traits.keys() - self._traits.keys():
            raise UserError(f"register.{self.kind} takes no {min(unknown)}, only: {', '.join(self._traits)}.")
        caller = inspect.currentframe().f_back.f_globals  # type: ignore[union-attr]
        origin = caller.get("__name__", "")
        sources = {} if origin.startswith("evenvoice.") else sources_behind(caller)

        def add(definition: Definition) -> Definition:
            own = self._traits | traits
            self._add(Method(name=name, definition=definition, traits=own, origin=origin, sources=sources))
            return definition

        return add

    def __getitem__(self, name: str) -> Method:
        if name not in self:
            raise UserError(
                f"There is no {self.kind} {name!r}. Choose from {', '.join(sorted(self))}, or name the file "
                "that registers it in `plugins`."
            )
        return self.methods[name]

    def __contains__(self, name: object) -> bool:
        _import_built_ins(self._built_ins)
        if name not in self.methods:
            _import_installed()
        return name in self.methods

    def __iter__(self) -> Iterator[str]:
        _import_built_ins(self._built_ins)
        _import_installed()
        return iter(list(self.methods))

    def require(self, name: str) -> str:
        """For a validator of settings, which reports a ValueError under the setting's key."""
        if name not in self:
            raise ValueError(
                f"no such {self.kind}; choose from {', '.join(sorted(self))}, or name its file in plugins"
            )
        return name

    def built_in(self) -> list[str]:
        """The names of evenvoice's own, in the order in which they were registered."""
        _import_built_ins(self._built_ins)
        return [name for name, method in self.methods.items() if method.is_built_in]

    def _add(self, method: Method) -> None:
        if not method.is_built_in:
            _import_built_ins(self._built_ins)
        if (taken := self.methods.get(method.name)) and taken.origin != method.origin:
            owner = "evenvoice" if taken.is_built_in else taken.origin
            raise UserError(f"{owner} already has a {self.kind} {method.name!r}. Give yours another name.")
        self.methods[method.name] = method


@cache
def _import_built_ins(name: str) -> None:
    module = importlib.import_module(name)
    for part in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        importlib.import_module(part.name)


@cache
def _import_installed() -> None:
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            raise UserError(f"The installed plug-in {entry.value} fails: {described(error)}") from error


head = Registry("head", "evenvoice.emotion.methods", pooled=False, stacked=False, options=None)

loss = Registry("loss", "evenvoice.emotion.methods", stacked=False)

penalty = Registry("penalty", "evenvoice.emotion.methods", stacked=False)

metric = Registry("metric", "evenvoice.emotion.methods")

code = Registry("code", "evenvoice.codes.methods")

encoder = Registry("encoder", "evenvoice.encoders.families", width=None, layers=1, family=None)

importer = Registry("importer", "evenvoice.corpora.importers", from_file=False, scale=None)

REGISTRIES = {one.kind: one for one in (head, loss, penalty, metric, code, encoder, importer)}
