"""Planning, scheduling and budgets."""
