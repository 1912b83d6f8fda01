// What each class adds to a text, as a linked list of pieces. text/pieces.py builds the table.
//
// A piece is a run of letters, one punctuation mark, one character of a script without spaces, or
// one byte of a character. Entry i is the first piece of class i.
#pragma once

#include "language_model/hash_table.h"

namespace miops::language_model {

constexpr int kMaxPieces = 1024;  // Of a token.

// The key of some bytes, and what another key is multiplied by to make room for them.
struct Suffix {
  uint64_t key, factor;

  MIOPS_INLINE uint64_t After(uint64_t prefix) const { return prefix * factor + key; }
};

enum PieceFlag : uint32_t {
  kBeforeSpace = 1,  // A space lies between it and the next piece.
  kMark = 2,
  kUnspaced = 4,   // Of a script without spaces, so a word may end on either side of it.
  kCombining = 8,  // An accent or the like, before which no word ends.
  // Split characters are read through a trie in the same table. After this piece the character
  // goes on, and byte b then leads to entry `node + b % 64`.
  kIncomplete = 16,
  kContinuationByte = 32,
};

struct Piece {
  Suffix caseless;
  uint32_t next;  // The index of the token's next piece, or 0.
  uint32_t id;    // In a model of tokens, the token's id, or kNoWord if the model does not see it.
  Suffix cased;
  uint32_t node;
  uint16_t flags;
  uint16_t cuts;  // Of a first piece: in how many places a word may end within or before the token.
  // For unknown_words.h.
  uint16_t first_letters, last_letters;
  float inner_score;

  MIOPS_INLINE bool Is(uint32_t any_of) const { return (flags & any_of) != 0; }
  MIOPS_INLINE bool IsEmpty() const { return cased.key == 0; }
};

// Exports of version 2 hold these, which only spaces part.
struct ShortPiece {
  Suffix text;
  uint32_t next, id;
};

struct Pieces {
  const uint32_t* words;  // Null with neither a model nor phrases.
  uint32_t count;
  bool are_short;

  // Indices come from tables and states, which may hold anything.
  MIOPS_INLINE Piece At(uint32_t index) const {
    index = Min(index, count - 1);
    if (!are_short) return LoadRecord<Piece>(words, index);
    const auto [text, next, id] = LoadRecord<ShortPiece>(words, index);
    Piece piece{};
    piece.caseless = piece.cased = text;
    piece.next = next;
    piece.id = id;
    if (next != 0) piece.flags = kBeforeSpace;
    return piece;
  }
};

}  // namespace miops::language_model
