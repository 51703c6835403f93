// Splits an answer, in LaTeX or plain text, and leaves out what only dresses it: fonts, spacing, delimiters.
#pragma once

#include <string>
#include <vector>

#include "text.h"

namespace fest::math {

// Which way to take what can be read in two. The other side of the comparison decides.
struct Reading {
  bool commas_separate = false;    // 100,200 is two numbers
  bool e_is_euler = false;         // 2e-1 is twice e, less 1
  bool letters_are_units = false;  // 5 m is five metres
};

enum class Type { Number, Letter, Word, Subscript, Sign, End };

struct Token {
  Type type;
  std::string text;  // a command is a Sign, under one name for all its spellings and with no backslash
};
using Tokens = std::vector<Token>;

// Ends with Type::End. Any text has tokens.
Tokens tokens_of(Text answer, const Reading& reading = {});

// The same for two texts that differ only in their dress, or in the case of their words.
std::string spelling_of(Text answer);

bool is_function_name(Text name);

}  // namespace fest::math
