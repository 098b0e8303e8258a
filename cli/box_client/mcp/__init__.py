"""Box's MCP tools, written once for both transports. Not part of the SDK's public interface."""
