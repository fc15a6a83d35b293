"""The summary of a search, and its verdict, tables, plots and HTML report."""
