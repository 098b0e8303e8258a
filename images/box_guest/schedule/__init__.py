"""The jobs that the box has set itself for later, and keeping them on time through a sleep."""
