"""The tools that an agent has."""

from collections.abc import Sequence
from functools import cached_property

import msgspec

from reviewer_proxy.core.calls import Call, matches
from reviewer_proxy.core.schema import ANY, Schema
from reviewer_proxy.core.secrets.marks import NO_MARKS, Marks, Override, marks_of
from reviewer_proxy.core.strict_json import RawJson

#: As in `browser.*`: a family of tools whose members only the provider knows.
ANY_MEMBER = "*"
ANY_SUCCESS = "2XX"


class Tool(msgspec.Struct, frozen=True, dict=True):
    name: str
    description: str = ""
    parameters: Schema = ANY
    #: For an OpenAPI operation: its method, and its body's schema by media type.
    method: str = ""
    bodies: dict[str, Schema] = {}
    #: Whether a source that the operator trusts says that it changes nothing.
    reads: bool = False
    #: The schema of its result, by a status such as "201", or under `ANY_SUCCESS`.
    results: dict[str, Schema] = {}

    def result(self, status: int | None) -> Schema | None:
        return self.results.get(str(status)) or self.results.get(ANY_SUCCESS)

    @cached_property
    def arguments(self) -> Schema:
        """The parameters and the body's fields as one object, which is how a call holds them."""
        return Schema.joined(self.parameters, *self.bodies.values())

    @cached_property
    def marks(self) -> Marks:
        return marks_of(self.arguments)

    def argument(self, name: str) -> Schema | None:
        return self.arguments.properties.get(name)

    def may_take(self, name: str) -> bool:
        """False only where the documentation lists the arguments, and this is not among them."""
        open_body = any(
            not body.properties or body.get("additionalProperties") for body in self.bodies.values()
        )
        return open_body or self.argument(name.removeprefix("body.")) is not None


class ToolSet(msgspec.Struct, frozen=True, dict=True):
    tools: dict[str, Tool] = {}
    #: Whether these are all the tools, so that any other name is a mistake.
    closed: bool = False
    source: RawJson | None = None
    #: Whether it comes from a backend of the operator's, and not from an agent.
    configured: bool = False

    def find(self, call: Call) -> Tool | None:
        tools = self.tools
        if call.namespace:
            names = (call.full_name, f"{call.namespace}.{ANY_MEMBER}", call.name)
            return next((tools[name] for name in names if name in tools), None)
        return tools.get(call.name)

    def marks(self, overrides: Sequence[Override], name: str, namespace: str = "") -> Marks:
        """For a call in a conversation, of which only the tool's name is known."""
        call = Call(name, {}, b"", namespace=namespace)
        marks = tool.marks if (tool := self.find(call)) else NO_MARKS
        for each in overrides:
            if matches(name, each.tool) or matches(call.full_name, each.tool):
                marks = marks.overridden(each.secret, each.visible)
        return marks

    @cached_property
    def secret_arguments(self) -> frozenset[str]:
        return frozenset(path for tool in self.tools.values() for path in tool.marks.secret)


NO_TOOLSET = ToolSet()
