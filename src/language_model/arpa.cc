// Reads an ARPA file:
//
//   any text
//   \data\             then "ngram 1=count" and so on, for each order
//   \1-grams:          then "log10 probability, words, optional back-off weight" on each line
//   \2-grams:
//   \end\              and nothing more
//
// Spaces and tabs part the fields. As in KenLM, a word may hold a form feed or a vertical tab.
// Blank lines may be anywhere.
#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "language_model/key_index.h"
#include "language_model/merging.h"

namespace miops::language_model {
namespace {

using std::string_view;
using std::to_string;

constexpr string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr int64_t kMostLinesBeforeData = 100'000;  // So that a wrong file is refused quickly.
constexpr float kLog10OfMissingUnknown = -100;

bool IsSpace(uint8_t byte) {
  return byte <= ' ' && (byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r');
}

bool IsBlank(string_view line) {
  const auto is_white = [](char byte) { return IsSpace(byte) || byte == '\f' || byte == '\v'; };
  return std::ranges::all_of(line, is_white);
}

string_view Trimmed(string_view text) {
  while (!text.empty() && IsSpace(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsSpace(text.back())) text.remove_suffix(1);
  return text;
}

// Removes the first field from some text that starts with it, and the space that follows.
string_view PopField(string_view& text) {
  size_t end = 0;
  while (end < text.size() && !IsSpace(text[end])) ++end;
  const string_view field = text.substr(0, end);
  while (end < text.size() && IsSpace(text[end])) ++end;
  text.remove_prefix(end);
  return field;
}

template <class Number>
Number Parse(string_view field, const char* what) {
  Number number;
  const char* const end = field.data() + field.size();
  const bool has_plus = field.starts_with('+') && !field.starts_with("+-");
  const auto [stop, error] = std::from_chars(field.data() + has_plus, end, number);
  if (error != std::errc() || stop != end) {
    throw BadFile(std::string("expected ") + what + ", but found " + Quoted(field));
  }
  return number;
}

uint64_t NgramKey(const uint32_t* ids, int order) {
  uint64_t key = ids[order - 1];
  for (int i = order - 2; i >= 0; --i) key = WithEarlierWord(key, ids[i]);
  return key;
}

// An n-gram whose words' ids are still on their way from memory. A large vocabulary does not fit
// in the cache, and to wait for each word in turn would take most of the time.
struct Pending {
  uint64_t word_keys[kMaxOrder];
  Weights weights;
  std::string line;  // For a message.
  int64_t line_number;
};

constexpr size_t kMostPending = 16;

class ArpaReader {
 public:
  explicit ArpaReader(Input& input) : input_(input) {}

  ModelFile Read(const Fold& fold) {
    FindData();
    try {
      ReadCounts();
      AddUnknown();
      ReadSection(1);
      merger_.emplace(model_, fold);
      for (int order = 2; order <= model_.order(); ++order) ReadSection(order);
      Expect("\\end\\");
      if (NextLine()) throw BadFile("there is text after \\end\\: " + Quoted(line_));
    } catch (const BadFile& error) {
      throw BadFile("line " + to_string(line_number_) + ": " + error.what());
    }
    merger_->Finish();
    return std::move(model_);
  }

 private:
  void FindData() {
    if (input_.Peek(kByteOrderMark.size()) == kByteOrderMark) input_.Skip(kByteOrderMark.size());
    while (++line_number_ <= kMostLinesBeforeData) {
      const string_view whole = input_.TakeThrough('\n', kMaxLineBytes);
      if (Trimmed(whole) == "\\data\\") return;
      if (Trimmed(whole) == "iARPA" || Trimmed(whole).starts_with("qARPA")) {
        throw BadFile(
            "it is in one of IRSTLM's own formats. Convert it with compile-lm --text=yes");
      }
      if (!whole.ends_with('\n')) break;
    }
    throw BadFile("line " + to_string(line_number_) +
                  ": there has been no \\data\\ line, so this is neither an ARPA file nor a KenLM "
                  "binary");
  }

  // Moves to the next line that is not blank. At the end of the file the line is empty.
  bool NextLine() {
    line_ = {};
    const size_t start = input_.offset();
    while (line_.empty()) {
      if (input_.offset() - start > kMaxLineBytes) {
        throw BadFile("blank lines in a row may have at most 1 MiB");
      }
      const string_view whole = input_.TakeThrough('\n', kMaxLineBytes + 1);
      if (whole.empty()) return false;
      ++line_number_;
      if (whole.size() > kMaxLineBytes) throw BadFile("a line may have at most 1 MiB");
      if (!IsBlank(whole)) line_ = Trimmed(whole);
    }
    return true;
  }

  void RequireLine() {
    if (!NextLine()) throw BadFile("the file is truncated: it stops before \\end\\");
  }

  void Expect(const std::string& expected) const {
    if (line_ != expected) throw BadFile("expected " + expected + ", but found " + Quoted(line_));
  }

  void ReadCounts() {
    RequireLine();
    do {
      const std::string order = to_string(model_.order() + 1);
      string_view rest = line_;
      const string_view keyword = PopField(rest);
      const size_t equals = rest.find('=');
      if (keyword != "ngram" || equals == rest.npos || Trimmed(rest.substr(0, equals)) != order) {
        throw BadFile("expected 'ngram " + order + "=' and a count, but found " + Quoted(line_));
      }
      model_.Announce(Parse<uint64_t>(Trimmed(rest.substr(equals + 1)), "a count"));
      RequireLine();
    } while (!line_.starts_with('\\'));
  }

  void AddUnknown() {
    AddWord("<unk>", FromLog10(kLog10OfMissingUnknown, 0));
    ids_.FindOrAdd(KeyOf("<UNK>"), kUnknown);
  }

  // Starts on the section's heading, and stops on the next.
  void ReadSection(int order) {
    const std::string name = to_string(order) + "-grams";
    const uint64_t count = model_.counts[order - 1];
    const auto miscount = [&](const std::string& found) {
      return BadFile("the header counts " + to_string(count) + " " + name + ", but there are " +
                     found);
    };
    if (count == 0 && line_ == "\\end\\") return;
    Expect("\\" + name + ":");
    uint64_t found = 0;
    for (RequireLine(); !line_.starts_with('\\'); RequireLine()) {
      if (++found > count) throw miscount("more");
      ReadNgram(order);
    }
    AddPending(order);
    if (found < count) throw miscount(to_string(found));
  }

  void ReadNgram(int order) {
    string_view rest = line_;
    const float score = Parse<double>(PopField(rest), "a log probability");
    if (score > 0) throw BadFile("a log probability is above 0: " + Quoted(line_));
    string_view words[kMaxOrder];
    for (int i = 0; i < order; ++i) {
      if (rest.empty()) throw BadFile("too few words for this order: " + Quoted(line_));
      words[i] = PopField(rest);
    }
    const float back_off = rest.empty() ? 0 : Parse<double>(rest, "a back-off weight or no more");
    const Weights weights = FromLog10(score, back_off);
    if (order == 1) return AddWord(words[0], weights);

    Pending& ngram = pending_[pending_count_++];
    for (int i = 0; i < order; ++i) {
      ngram.word_keys[i] = KeyOf(words[i]);
      ids_.Prefetch(ngram.word_keys[i]);
    }
    ngram.weights = weights;
    ngram.line = line_;
    ngram.line_number = line_number_;
    if (pending_count_ == kMostPending) AddPending(order);
  }

  void AddPending(int order) {
    for (const Pending& ngram : std::span(pending_, std::exchange(pending_count_, 0))) {
      uint32_t ids[kMaxOrder];
      for (int i = order - 1; i >= 0; --i) ids[i] = IdOf(ngram, i);
      model_.AddNgram(NgramKey(ids, order), ngram.weights);
      if (!merger_->HasMerged()) continue;
      for (int i = 0; i < order; ++i) ids[i] = merger_->MergedId(ids[i]);
      merger_->Rekey(model_.ngrams.size() - 1, NgramKey(ids, order));
    }
  }

  // As in KenLM, a word that is listed twice keeps its first weights, and `<unk>` its last.
  void AddWord(string_view word, Weights weights) {
    if (word.find('\0') != word.npos) throw BadFile("a word holds a NUL byte");
    const uint32_t id = ids_.FindOrAdd(KeyOf(word), model_.unigrams.size());
    if (id == model_.unigrams.size()) {
      model_.unigrams.push_back(weights);
      model_.AddWord(word);
    } else if (id == kUnknown) {
      model_.unigrams[id] = weights;
    }
  }

  uint32_t IdOf(const Pending& ngram, int place) {
    const uint32_t id = ids_.Find(ngram.word_keys[place]);
    if (id != KeyIndex::kAbsent) return id;
    line_number_ = ngram.line_number;
    string_view rest = ngram.line;
    for (int field = 0; field <= place; ++field) PopField(rest);
    throw BadFile(Quoted(PopField(rest)) + " is not among the 1-grams");
  }

  Input& input_;
  string_view line_;
  int64_t line_number_ = 0;
  KeyIndex ids_;
  Pending pending_[kMostPending];
  size_t pending_count_ = 0;
  ModelFile model_;
  std::optional<Merger> merger_;  // Once the words are read.
};

}  // namespace

ModelFile ReadArpa(Input& input, const Fold& fold) { return ArpaReader(input).Read(fold); }

}  // namespace miops::language_model
