"""Running one trial: its inputs, its trainer and its recorded state."""
