"""The decorators: thin planners over `runtime.Kernel`."""
