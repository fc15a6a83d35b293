"""The studies of a search: inference options, tuning, seed grids, the vote and fusion."""
