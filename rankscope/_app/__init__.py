"""What the commands do: each module joins the pipeline and the analyses for one task."""
