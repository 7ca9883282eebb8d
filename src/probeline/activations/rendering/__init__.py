"""From a conversation to the text that a model is served, with the place of each message in that text."""
