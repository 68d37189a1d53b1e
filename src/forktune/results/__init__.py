"""What a study found, as data: the table of trials, its filter and exports, and explanations."""
