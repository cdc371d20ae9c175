runs: ???    # [DIR,DIR,...] or a sweep's folder; differences are from the first
output: ???  # a new folder
