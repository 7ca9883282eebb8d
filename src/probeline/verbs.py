"""Verbs that share their name with a package."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Verb(ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        verb = self.__name__.rpartition(".")[2]
        return getattr(import_module(f"probeline.api.{verb}"), verb)(*arguments, **options)


def keep_callable(package: str) -> None:
    """Importing the package `probeline.judge` replaces the function of that name, so the package passes calls on."""
    sys.modules[package].__class__ = _Verb
