"""Driving a study: opening it, and turning each request into one transaction on its log."""
