"""An OpenAI-compatible server with a probe inside. `probeline.serving.server.Server` starts it."""
