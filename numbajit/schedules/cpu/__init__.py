"""The schedules for a back end whose blocks are single threads with vectorised loops."""
