//! The agent's control socket.
