// Finds the few pages of the service's list that hold some given boxes.

// Reading so many boxes costs about as much as one more call.
const WIDEST_GAP = 20;
const LONGEST = 1000;

// Gives the `after` and `limit` of each page, in the order in which `wanted` first needs it.
export function stretches(names, wanted) {
  if (!wanted.length) return [];
  const inOrder = names.toSorted();
  const ranks = new Map(wanted.map((name, rank) => [name, rank]));
  const found = [];
  inOrder.forEach((name, place) => {
    if (!ranks.has(name)) return;
    const open = found.at(-1);
    if (open && place - open.last <= WIDEST_GAP && place - open.first < LONGEST) {
      Object.assign(open, { last: place, rank: Math.min(open.rank, ranks.get(name)) });
    } else found.push({ first: place, last: place, rank: ranks.get(name) });
  });
  found.sort((one, other) => one.rank - other.rank);
  return found.map(({ first, last }) => ({ after: inOrder[first - 1] ?? "", limit: last - first + 1 }));
}
