"""Items in words. Trials teach and ask these sentences, and the report shows them."""
