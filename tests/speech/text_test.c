/* How text is cut into sentences and spelled, and how symbols are cut into passes. */
#include "base/utf8.h"
#include "client/common/speech/prose.h"
#include "client/common/speech/spelling.h"
#include "model/speech/voices.h"
#include "tests/support/suite.h"

/* A bar ends each sentence. */
static const char *const readings[][2] = {
    {"One. Two! Three? In 4K. four", "One.|Two!|Three?|In 4K.|four.|"},
    {"Dr. Lee met Mrs. Roy vs. J. K. Poe.", "Doctor Lee met Missus Roy versus J. K. Poe.|"},
    {"Go to 4 Elm St. in St. Ives, e.g. by bus", "Go to 4 Elm Street in Saint Ives, for example by bus.|"},
    {"Pens, ink, etc. are here. Tea, etc. Then go.",
     "Pens, ink, et cetera are here.|Tea, et cetera.|Then go.|"},
    {"I said no. See No. 5 in the U.S. now.", "I said no.|See number 5 in the U.S now.|"},
    {"\"Stop!\" she said. \"Why?\" He left.", "\"Stop!\" she said.|\"Why?\"|He left.|"},
    {"It is $4.50, £0.01, €1 or $12.00.", "It is 4 dollars and 50 cents, 1 penny, 1 euro or 12 dollars.|"},
    {"From $2.5 million to $1999 or $3k", "From 2.5 million dollars to 1999 dollars or 3 thousand dollars.|"},
    {"At 7:08, 10:00, 14:30 or 5:00 p.m. Be there.", "At 7: oh 8, 10 o'clock, 14 30 or 5 P-M.|Be there.|"},
    {"Up at 6am, in at 9:15 a.m. sharp", "Up at 6 A-M, in at 9 15 A-M sharp.|"},
    {"On 2024-03-21 or 12/1/1905", "On March 21st, 20 24 or December 1st, 19 oh 5.|"},
    {"On Oct. 12, 2003 and on 3 May 1900", "On October 12th, 2003 and on the 3rd of May 19 hundred.|"},
    {"In her 40s she waited 30s", "In her forties she waited 30s.|"},
    {"In the 1980s, from 1914-1918", "In the 19 eighties, from 19 14 to 19 18.|"},
    {"It is 1 km, 2.5kg or 20°C in 1500 m.",
     "It is 1 kilometer, 2.5 kilograms or 20 degrees Celsius in 1500 meters.|"},
    {"Call 555-010-2030 - or add 1/2 cup", "Call 5 5 5, 0 1 0, 2 0 3 0 — or add one half cup.|"},
    {"A line that\r\nwraps\r\n\r\nAnother", "A line that wraps.|Another.|"},
    {"# Title\nSome **bold** and `my_name`.\n---\n- [x] one\n* two\n1. three",
     "Title.|Some bold and my name.|one.|two.|1, three.|"},
    {"> See [the guide](http://a.b/c) or https://www.example.com/x?y.", "See the guide or example.com.|"},
    {"Run:\n````sh\nrm x. Y\n```\n````\nDone", "Run:|Code block skipped.|Done.|"},
    {"| a | b |\n|---|:-:|\n| 1 | 2 * 3 |\n", "a, b.|1, 2 times 3.|"},
    {"Say [[h@loU]] \x01"
     "50S isn’t 😀 <speak>",
     "Say h@loU 50S isn't <speak>|"},
    {"The word привет and the letter π", "The word Cyrillic text and the letter π.|"},
};

START_TEST(text_is_read_as_a_person_would)
{
    struct dg_prose prose = {.at_end = true};
    struct dg_buffer spelled = {0}, all = {0};
    dg_buffer_append_text(&prose.input, readings[_i][0]);
    for (struct dg_string sentence; dg_prose_next(&prose, &sentence); dg_buffer_append_text(&all, "|")) {
        ck_assert_pstr_eq(dg_spell(&spelled, sentence, DG_AMERICAN), NULL);
        dg_buffer_append(&all, spelled.data, spelled.size);
    }
    ck_assert_str_eq(all.data, readings[_i][1]);
    dg_prose_free(&prose);
    dg_buffer_free(&spelled);
    dg_buffer_free(&all);
}
END_TEST

START_TEST(a_british_voice_puts_the_day_first_and_none_reads_other_scripts)
{
    struct dg_buffer spelled = {0};
    dg_spell(&spelled, DG_STRING("12/1/2001"), DG_BRITISH);
    ck_assert_str_eq(spelled.data, "January 12th, 2001.");
    ck_assert_pstr_eq(dg_spell(&spelled, DG_STRING("你好，世界 ok"), DG_AMERICAN), "Han");
    ck_assert_pstr_eq(dg_spell(&spelled, DG_STRING("Καλημέρα"), DG_AMERICAN), "Greek");
    dg_buffer_free(&spelled);
}
END_TEST

START_TEST(endless_sentences_are_cut_between_characters_and_lose_none)
{
    static const char *const parts[] = {"é", "é", "word", "漢", " ", ", "};
    uint64_t seed = (uint64_t)_i + 1;
    struct dg_prose prose = {.at_end = true};
    size_t left = 0;
    for (int i = 0; i < 2000; i++) {
        const char *part = parts[test_random(&seed) % (4 + _i)];
        dg_buffer_append_text(&prose.input, part);
        left += strcspn(part, " ");
    }
    for (struct dg_string sentence; dg_prose_next(&prose, &sentence);) {
        ck_assert(sentence.length <= DG_SENTENCE_BYTES && dg_utf8_valid(sentence.bytes, sentence.length));
        for (size_t i = 0; i < sentence.length; i++)
            left -= sentence.bytes[i] != ' ';
    }
    ck_assert_uint_eq(left, 0);
    dg_prose_free(&prose);
}
END_TEST

START_TEST(symbols_are_cut_at_the_strongest_pause_that_fits)
{
    static const struct dg_voices voices = {.characters = {'$', 'a', ' ', '.', ';', ','}};
    static const size_t cuts[][2] = {{1, 1}, {2, 2},   {4, 2},   {5, 5},  {8, 5},
                                     {9, 9}, {12, 12}, {17, 12}, {18, 18}};
    struct dg_buffer ids = {0};
    dg_symbols_encode(&ids, &voices, DG_STRING(" a$, a;  ?a;; a. a, aa\n"));
    ck_assert_str_eq(ids.data, "\1\5\2\1\4\2\1\4\4\2\1\3\2\1\5\2\1\1");
    for (size_t i = 0; i < sizeof cuts / sizeof *cuts; i++)
        ck_assert_uint_eq(dg_symbols_cut(&voices, dg_buffer_view(&ids), cuts[i][0]), cuts[i][1]);
    dg_buffer_free(&ids);
}
END_TEST

TEST_SUITE(speech_text)
{
    tcase_add_loop_test(tests, text_is_read_as_a_person_would, 0, sizeof readings / sizeof *readings);
    tcase_add_test(tests, a_british_voice_puts_the_day_first_and_none_reads_other_scripts);
    tcase_add_loop_test(tests, endless_sentences_are_cut_between_characters_and_lose_none, 0, 3);
    tcase_add_test(tests, symbols_are_cut_at_the_strongest_pause_that_fits);
}
