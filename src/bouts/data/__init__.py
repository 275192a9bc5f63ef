"""The data types that readers produce and the pipeline consumes."""
