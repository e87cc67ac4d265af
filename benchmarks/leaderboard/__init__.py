"""Every planner in every setting. `make leaderboard` runs it."""
