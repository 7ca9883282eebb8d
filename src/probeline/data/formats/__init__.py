"""Transcript formats: which cells of a record make up its conversation, and how they become messages."""

from probeline.data.formats.conversation import ConversationReader, expected_headers
from probeline.data.formats.messages import is_message, read_messages
from probeline.data.formats.unpack import unpack

__all__ = ["ConversationReader", "expected_headers", "is_message", "read_messages", "unpack"]
