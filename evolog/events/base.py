"""What every value and every event in the log has in common."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_snake

TextRef = Annotated[str, Field(description="The hash of a row in the texts table.")]


def added(**constraints: Any) -> Any:
    """An optional field that is left out while unset, so that earlier files keep their bytes."""
    return Field(None, exclude_if=lambda value: value is None, **constraints)


EVENT_TYPES: dict[str, type["Event"]] = {}


class Frozen(BaseModel):
    """An immutable value. The log omits fields that are None, so those must default to None."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,  # A query uses few of the models; building them all slows start-up.
    )


class Event(Frozen):
    """A fact about a run. Its type name in the log is its class name in snake case."""

    type_name: ClassVar[str]
    version: ClassVar[int] = 1

    def __init_subclass__(cls, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not abstract:
            cls.type_name = to_snake(cls.__name__)
            EVENT_TYPES[cls.type_name] = cls

    @property
    def lookup_key(self) -> str | None:
        """The key under which a resumed run finds this event, if it is a recorded effect."""
        return None

    @property
    def text_refs(self) -> tuple[str | None, ...]:
        """The texts that this event refers to."""
        return ()
