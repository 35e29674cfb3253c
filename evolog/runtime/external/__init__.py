"""Published agents as base solvers: OpenHands and Terminus 2, each on its own SDK."""
