"""The records and files of a search, and its leaderboard."""
