miops_sources(HOST arpa.cc bindings.cc input.cc kenlm.cc kenlm_trie.cc model.cc table.cc words.cc)
