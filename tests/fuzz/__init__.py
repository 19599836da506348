"""Any text must give a parser's value or its own error, within a cap on CPU time and memory."""
