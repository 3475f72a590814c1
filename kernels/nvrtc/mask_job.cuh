// One mask's part of the network's input, and its place among a batch's bytes.
#pragma once

// Mirrors MASK_JOB in runtime/masks.py.
struct MaskJob {
  int left, top, width, height, step;
  int image, row;
  unsigned offset;
  int maxPoints;  // of an outline that may take the place of its bits
};
