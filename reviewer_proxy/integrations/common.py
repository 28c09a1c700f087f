"""What the integrations read in the same way from every framework."""

from collections.abc import Mapping

from reviewer_proxy.core.conversation import Message, Part

#: Stands for instructions that the model may have had and we cannot see. With it, grounding
#: does not block an identifier that came from them, and rules still read the history.
UNSEEN_INSTRUCTIONS = Message("system", [Part("unseen")])


def member(holder: object, name: str) -> object:
    """Frameworks let a context or a state be a dict or an object."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def declaration(name: str, description: str | None, parameters: object) -> dict[str, object]:
    return {"name": name, "description": description, "parameters": parameters}
