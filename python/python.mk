# The Python SDK's share of the targets in the Makefile.
