"""Why a pod waits, or was ended."""
