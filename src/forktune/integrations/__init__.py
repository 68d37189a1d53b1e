"""Other libraries' objectives and training loops. Each module needs the extra of its name."""
