"""The stand-in servers that ship with the package, and the document of the tests' shop."""

from pathlib import Path

from reviewer_proxy.testing import ModelServer, Received, Recorder, Said, ToolBackend, verdict

__all__ = ["SHOP_DOCUMENT", "ModelServer", "Received", "Recorder", "Said", "ToolBackend", "verdict"]

SHOP_DOCUMENT = Path(__file__).with_name("shop.yaml")
