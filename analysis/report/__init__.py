"""A run's findings, figures and tables, and the page that holds them."""
