"""The process: its console, errors, signals, devices, ranks and seeds."""
