"""The CPU back end for quantised programs. It shares the code generator, the dispatcher and the thread pool."""
