// The order in which a JPEG stores a block's coefficients.
#pragma once

// Zigzag order runs along the block's diagonals, down and up in turn.
__device__ int naturalIndex(int zigzag) {
  const int nearer = min(zigzag, 63 - zigzag);  // The order is the same from either end.
  int diagonal = 0, along = nearer;
  while (along > diagonal) along -= ++diagonal;
  const int row = diagonal % 2 ? along : diagonal - along, index = 8 * row + diagonal - row;
  return nearer == zigzag ? index : 63 - index;
}
