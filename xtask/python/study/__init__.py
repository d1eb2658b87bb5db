"""Turns the study's reports into the tables and plots of its page."""
