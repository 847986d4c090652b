"""PyTorch's operators as plain records, which analyses find in traces and trials rebuild."""
