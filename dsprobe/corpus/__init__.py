"""Documents, to sentences, to a token store on disk, to a batch for each seed and step."""
