# Processes on this machine, one run at a time.
scheduler: local
