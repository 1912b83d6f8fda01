miops_sources(HOST arpa.cc bindings.cc input.cc kenlm.cc kenlm_trie.cc merging.cc model_file.cc
  table.cc words.cc)
