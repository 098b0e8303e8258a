// Each attachment to a session begins with its recent output. This drops the part that has been shown already.

// More than a session keeps.
const REMEMBERED = 320 * 1024;
const NOTHING = new Uint8Array();

export class Replay {
  #shown = [];
  #size = 0;
  #overlap = null;

  // For the start of an attachment.
  expect() {
    this.#overlap = this.#size ? new Overlap(this.#shown.flatMap((chunk) => [...chunk])) : null;
  }

  // Gives what is new of these bytes, and whether some output before them was missed.
  take(bytes) {
    const overlap = this.#overlap;
    const fresh = overlap ? overlap.beyond(bytes) : bytes;
    if (!fresh) return { fresh: NOTHING, hasGap: false };
    this.#overlap = null;
    this.#shown.push(fresh);
    this.#size += fresh.length;
    while (this.#size - this.#shown[0].length >= REMEMBERED) this.#size -= this.#shown.shift().length;
    return { fresh, hasGap: overlap?.length === 0 };
  }
}

// Finds the longest end of `old` that the arriving bytes start with. It is Knuth, Morris and Pratt's search, so that
// no output can make it slow.
class Overlap {
  length = 0;
  #old;
  #at = 0;
  #arrived = [];
  #borders = [];

  constructor(old) {
    this.#old = old;
  }

  // Gives all that follows the overlap, or null until enough has arrived to tell.
  beyond(bytes) {
    for (const byte of bytes) {
      this.#borders.push(this.#arrived.length ? this.#extended(this.#borders.at(-1), byte) : 0);
      this.#arrived.push(byte);
    }
    while (this.#at < this.#old.length) {
      if (this.length === this.#arrived.length) return null;
      this.length = this.#extended(this.length, this.#old[this.#at++]);
    }
    return Uint8Array.from(this.#arrived.slice(this.length));
  }

  #extended(matched, byte) {
    while (matched > 0 && this.#arrived[matched] !== byte) matched = this.#borders[matched - 1];
    return this.#arrived[matched] === byte ? matched + 1 : 0;
  }
}
