#include "client/common/speech/spelling.h"

#include <pthread.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unictype.h>
#include <uninorm.h>

#include "base/utf8.h"

enum { GROUPS = 8 };

/* Words */

struct word {
    const char *written, *spoken, *plural;
};

static const struct word titles[] = {
    {"Mr", .spoken = "Mister"},       {"Mrs", .spoken = "Missus"},           {"Ms", .spoken = "Miz"},
    {"Dr", .spoken = "Doctor"},       {"Prof", .spoken = "Professor"},       {"St", .spoken = "Saint"},
    {"Mt", .spoken = "Mount"},        {"Gen", .spoken = "General"},          {"Capt", .spoken = "Captain"},
    {"Lt", .spoken = "Lieutenant"},   {"Sgt", .spoken = "Sergeant"},         {"Rev", .spoken = "Reverend"},
    {"Gov", .spoken = "Governor"},    {"Sen", .spoken = "Senator"},          {"vs", .spoken = "versus"},
    {"e.g", .spoken = "for example"}, {"i.e", .spoken = "that is"},          {"E.g", .spoken = "For example"},
    {"cf", .spoken = "compare"},      {"approx", .spoken = "approximately"}, {0},
};

/* These can end a sentence. */
static const struct word abbreviations[] = {
    {"Jan", .spoken = "January"},
    {"Feb", .spoken = "February"},
    {"Mar", .spoken = "March"},
    {"Apr", .spoken = "April"},
    {"Jun", .spoken = "June"},
    {"Jul", .spoken = "July"},
    {"Aug", .spoken = "August"},
    {"Sep", .spoken = "September"},
    {"Sept", .spoken = "September"},
    {"Oct", .spoken = "October"},
    {"Nov", .spoken = "November"},
    {"Dec", .spoken = "December"},
    {"Mon", .spoken = "Monday"},
    {"Tue", .spoken = "Tuesday"},
    {"Tues", .spoken = "Tuesday"},
    {"Wed", .spoken = "Wednesday"},
    {"Thu", .spoken = "Thursday"},
    {"Thurs", .spoken = "Thursday"},
    {"Fri", .spoken = "Friday"},
    {"Jr", .spoken = "Junior"},
    {"Sr", .spoken = "Senior"},
    {"Ave", .spoken = "Avenue"},
    {"Rd", .spoken = "Road"},
    {"Blvd", .spoken = "Boulevard"},
    {"Inc", .spoken = "Incorporated"},
    {"Ltd", .spoken = "Limited"},
    {"Corp", .spoken = "Corporation"},
    {"Co", .spoken = "Company"},
    {"Dept", .spoken = "Department"},
    {"etc", .spoken = "et cetera"},
    {0},
};

/* These stand before a number. */
static const struct word labels[] = {
    {"No", .spoken = "number"},  {"no", .spoken = "number"},
    {"Fig", .spoken = "figure"}, {"Vol", .spoken = "volume"},
    {"Ch", .spoken = "chapter"}, {"p", .spoken = "page"},
    {"pp", .spoken = "pages"},   {0},
};

static const struct word units[] = {
    {"km", "kilometer", "kilometers"},
    {"m", "meter", "meters"},
    {"cm", "centimeter", "centimeters"},
    {"mm", "millimeter", "millimeters"},
    {"mi", "mile", "miles"},
    {"ft", "foot", "feet"},
    {"kg", "kilogram", "kilograms"},
    {"g", "gram", "grams"},
    {"mg", "milligram", "milligrams"},
    {"lb", "pound", "pounds"},
    {"lbs", "pound", "pounds"},
    {"oz", "ounce", "ounces"},
    {"ml", "milliliter", "milliliters"},
    {"mL", "milliliter", "milliliters"},
    {"L", "liter", "liters"},
    {"ms", "millisecond", "milliseconds"},
    {"sec", "second", "seconds"},
    {"min", "minute", "minutes"},
    {"h", "hour", "hours"},
    {"hr", "hour", "hours"},
    {"hrs", "hour", "hours"},
    {"mph", "mile per hour", "miles per hour"},
    {"km/h", "kilometer per hour", "kilometers per hour"},
    {"m/s", "meter per second", "meters per second"},
    {"kB", "kilobyte", "kilobytes"},
    {"KB", "kilobyte", "kilobytes"},
    {"MB", "megabyte", "megabytes"},
    {"GB", "gigabyte", "gigabytes"},
    {"TB", "terabyte", "terabytes"},
    {"Hz", "hertz", "hertz"},
    {"kHz", "kilohertz", "kilohertz"},
    {"MHz", "megahertz", "megahertz"},
    {"GHz", "gigahertz", "gigahertz"},
    {"kW", "kilowatt", "kilowatts"},
    {"kWh", "kilowatt hour", "kilowatt hours"},
    {"°C", "degree Celsius", "degrees Celsius"},
    {"°F", "degree Fahrenheit", "degrees Fahrenheit"},
    {0},
};

static const struct word currencies[] = {
    {"$", "dollar", "dollars"}, {"£", "pound", "pounds"}, {"€", "euro", "euros"}, {"¥", "yen", "yen"}, {0},
};

static const struct word scales[] = {
    {"k", .spoken = "thousand"},
    {"K", .spoken = "thousand"},
    {"m", .spoken = "million"},
    {"M", .spoken = "million"},
    {"bn", .spoken = "billion"},
    {"B", .spoken = "billion"},
    {0},
};

static const char *const months[] = {"January", "February", "March",     "April",   "May",      "June",
                                     "July",    "August",   "September", "October", "November", "December"};

static const struct word *find(const struct word *words, struct dg_string written)
{
    while (words->written && !dg_string_is(written, words->written))
        words++;
    return words->written ? words : NULL;
}

enum dg_stop dg_stop_after(struct dg_string word)
{
    bool is_initial = word.length == 1 && *word.bytes >= 'A' && *word.bytes <= 'Z' && *word.bytes != 'I';
    if (is_initial || find(titles, word))
        return DG_STOP_SHORTENS;
    bool may_be_short = find(abbreviations, word) || find(labels, word) || find(units, word) ||
                        memchr(word.bytes, '.', word.length);
    return may_be_short ? DG_STOP_MAY_END : DG_STOP_ENDS;
}

/* Rules that need more than a replacement. Each returns false, having written nothing, to leave the match. */

struct match {
    struct dg_buffer *out;
    struct dg_string group[GROUPS];
    const char *after;
    enum dg_accent accent;
};

#define TEXT(string) (int)(string).length, (string).bytes

__attribute__((format(printf, 2, 3))) static bool say(const struct match *m, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    m->out->failed |= length < 0;
    if (length >= 0) {
        dg_buffer_append(m->out, text, (size_t)length);
        free(text);
    }
    return true;
}

/* Of a group of a few digits. */
static int number(const struct match *m, int group)
{
    int value = 0;
    for (size_t i = 0; i < m->group[group].length; i++)
        value = 10 * value + m->group[group].bytes[i] - '0';
    return value;
}

static bool continues_number(const char *after)
{
    return *after && strchr(".,:", *after) && after[1] >= '0' && after[1] <= '9';
}

/* A sentence's last full stop comes back later. */
static bool say_abbreviation(const struct match *m)
{
    const struct word *word = find(titles, m->group[1]);
    word = word ? word : find(abbreviations, m->group[1]);
    return word && say(m, "%s", word->spoken);
}

/* Without a full stop, Jan and Mar may be names. */
static bool say_before_number(const struct match *m)
{
    const struct word *word = find(m->group[2].length ? labels : abbreviations, m->group[1]);
    return word && say(m, "%s %.*s", word->spoken, TEXT(m->group[3]));
}

static bool say_unit(const struct match *m)
{
    const struct word *unit = find(units, m->group[2]);
    return unit && say(m, "%.*s %s%.*s", TEXT(m->group[1]),
                       dg_string_is(m->group[1], "1") ? unit->spoken : unit->plural, TEXT(m->group[5]));
}

static bool say_money(const struct match *m)
{
    const struct word *currency = find(currencies, m->group[1]), *scale = find(scales, m->group[6]);
    struct dg_string whole = m->group[2];
    bool british = dg_string_is(m->group[1], "£"), has_cents = m->group[5].length == 2;
    if (m->group[6].length || (m->group[5].length && !has_cents)) {
        struct dg_string size =
            scale ? (struct dg_string){scale->spoken, strlen(scale->spoken)} : m->group[6];
        return say(m, "%.*s%.*s %.*s %s", TEXT(whole), TEXT(m->group[4]), TEXT(size), currency->plural);
    }
    int cents = number(m, 5);
    if (!cents || !dg_string_is(whole, "0"))
        say(m, "%.*s %s%s", TEXT(whole), dg_string_is(whole, "1") ? currency->spoken : currency->plural,
            cents ? " and " : "");
    if (cents)
        say(m, "%d %s", cents, british ? (cents == 1 ? "penny" : "pence") : (cents == 1 ? "cent" : "cents"));
    return true;
}

/* Without a break after the hour, "nine oh five" is heard as the number 905. */
static bool say_time(const struct match *m)
{
    int hour = number(m, 1), minute = number(m, 2);
    if (minute)
        say(m, "%d%s %d", hour, minute < 10 ? ": oh" : "", minute);
    else if (!strncmp(m->after, " A-M", 4) || !strncmp(m->after, " P-M", 4))
        say(m, "%d", hour);
    else
        say(m, "%d %s", hour, hour && hour <= 12 ? "o'clock" : "hundred");
    return !number(m, 4) || say(m, " and %d seconds", number(m, 4));
}

static const char *ordinal_ending(int day)
{
    return day / 10 == 1 || day % 10 > 3 ? "th" : (const char *[]){"th", "st", "nd", "rd"}[day % 10];
}

static bool say_date(const struct match *m, int year, int month, int day)
{
    return month >= 1 && month <= 12 && day >= 1 && day <= 31 &&
           say(m, "%s %d%s, %d", months[month - 1], day, ordinal_ending(day), year);
}

static bool say_iso_date(const struct match *m)
{
    return say_date(m, number(m, 1), number(m, 2), number(m, 3));
}

/* In the order of the voice's country, if that gives a date. */
static bool say_slashed_date(const struct match *m)
{
    int month = m->accent == DG_BRITISH ? 2 : 1, day = 3 - month;
    return say_date(m, number(m, 3), number(m, month), number(m, day)) ||
           say_date(m, number(m, 3), number(m, day), number(m, month));
}

static bool say_month_and_day(const struct match *m)
{
    return !continues_number(m->after) &&
           say(m, "%.*s %d%s", TEXT(m->group[1]), number(m, 2), ordinal_ending(number(m, 2)));
}

static bool say_day_and_month(const struct match *m)
{
    return say(m, "%.*sthe %d%s of %.*s", TEXT(m->group[1]), number(m, 2), ordinal_ending(number(m, 2)),
               TEXT(m->group[3]));
}

static bool starts_with_one_of(const char *text, const struct word *words)
{
    while (words->written && strncmp(text, words->plural, strlen(words->plural)) != 0)
        words++;
    return words->written;
}

/* The first years of a millennium are plain numbers, and so are amounts. */
static bool say_year(const struct match *m)
{
    int century = number(m, 3) / 100, year = number(m, 3) % 100;
    bool is_amount = *m->after == ' ' && (starts_with_one_of(m->after + 1, currencies) ||
                                          starts_with_one_of(m->after + 1, units));
    if (is_amount || continues_number(m->after) || (century == 20 && year < 10))
        return false;
    say(m, "%.*s%d ", TEXT(m->group[1]), century);
    return year ? say(m, "%s%d", year < 10 ? "oh " : "", year) : say(m, "hundred");
}

static bool say_decade(const struct match *m)
{
    static const char *const decades[] = {"hundreds", "tens",    "twenties",  "thirties", "forties",
                                          "fifties",  "sixties", "seventies", "eighties", "nineties"};
    if (dg_string_is(m->group[0], "2000s"))
        return say(m, "two thousands");
    return say(m, "%.*s %s", TEXT(m->group[1]), decades[number(m, 3)]);
}

static bool say_digits(const struct match *m)
{
    for (const char *at = m->group[0].bytes; at < m->after; at++)
        if (*at >= '0' && *at <= '9')
            say(m, " %c", *at);
        else if (*at == '-' || *at == ')')
            say(m, ",");
    return true;
}

/* The last full stop of U.S.A. would be a pause. */
static bool say_letters(const struct match *m)
{
    for (const char *at = m->group[0].bytes; at < m->after; at += 2)
        say(m, "%c%s", *at, at + 2 < m->after ? "." : "");
    return true;
}

#define MONTH "(January|February|March|April|May|June|July|August|September|October|November|December)"
#define YEAR "(1[1-9][0-9]{2}|20[0-9]{2})\\b"
#define BEFORE_YEAR                                                                                    \
    "[Ii]n|of|[Ss]ince|[Ff]rom|to|[Bb]y|[Uu]ntil|and|or|year|[Aa]fter|[Bb]efore|[Bb]etween|[Aa]round|" \
    "early|late|[0-9]+st,?|[0-9]+[nr]d,?|[0-9]+th,?|[A-Z][a-z]+"

/* In order. In a replacement, the bytes 1 to 7 stand for the groups. */
static const struct rule {
    const char *pattern, *replacement;
    bool (*write)(const struct match *m);
} rules[] = {
    /* Markdown */
    {"\\]\\([^)]*\\)|!?\\[|\\]|~~|`|\\\\", .replacement = ""},
    {"</?(br|b|i|p|em|strong|code|kbd|sub|sup) ?/?>", .replacement = " "},
    {"<?https?://(www\\.)?([-[:alnum:].]*[[:alnum:]])([^ ]*[^ .,;:!?)])?", .replacement = "\2"},
    {"([0-9]) ?\\* ?([0-9])", .replacement = "\1 times \2"},
    {"\\*+|^ *\\||[|#] *$", .replacement = ""},
    {" *\\| *", .replacement = ", "},
    {"_+", .replacement = " "},
    {"&amp;", .replacement = "&"},
    /* Signs */
    {" < ", .replacement = " less than "},
    {" > ", .replacement = " greater than "},
    {"→|->", .replacement = " to "},
    {"~ ?([0-9$])", .replacement = "about \1"},
    {"#([0-9])", .replacement = "number \1"},
    {"\\.{3,}", .replacement = "…"},
    /* Abbreviations */
    {"([0-9]) ?(a\\.m\\.?|A\\.M\\.?|am\\b|AM\\b)", .replacement = "\1 A-M"},
    {"([0-9]) ?(p\\.m\\.?|P\\.M\\.?|pm\\b|PM\\b)", .replacement = "\1 P-M"},
    {"([0-9a-z] [A-Z][a-z]+) St\\.( [a-z]|[,;]| *$)", .replacement = "\1 Street\2"},
    {"([0-9a-z] [A-Z][a-z]+) Dr\\.( [a-z]|[,;]| *$)", .replacement = "\1 Drive\2"},
    {"\\b([A-Za-z]+)(\\.?) ([0-9])", .write = say_before_number},
    {"\\b([Ee]\\.g|i\\.e|[A-Za-z]+)\\.", .write = say_abbreviation},
    {"\\b(Mr|Mrs|Ms|Dr|vs)\\b", .write = say_abbreviation},
    {"\\b([A-Z]\\.){2,}", .write = say_letters},
    /* Numbers */
    {"\\b([0-9]{4})-([0-9]{2})-([0-9]{2})\\b", .write = say_iso_date},
    {"\\b([0-9]{1,2})/([0-9]{1,2})/([0-9]{4})\\b", .write = say_slashed_date},
    {"(\\([0-9]{3}\\) ?|\\b[0-9]{3}-)[0-9]{3}-[0-9]{4}\\b", .write = say_digits},
    {"([0-9])(-|–)(([0-9]|\\$|£|€))", .replacement = "\1 to \3"},
    {"(\\$|£|€|¥)([0-9]+(,[0-9]{3})*)(\\.([0-9]+))?( thousand| [mb]illion| trillion|bn\\b|[kKmMB]\\b)?",
     .write = say_money},
    {"\\b([01]?[0-9]|2[0-4]):([0-5][0-9])(:([0-5][0-9]))?\\b", .write = say_time},
    {"\\b" MONTH " ([0-3]?[0-9])\\b", .write = say_month_and_day},
    {"(^|[^0-9.,] )([0-3]?[0-9]) " MONTH "\\b", .write = say_day_and_month},
    {"\\b(1[1-9]|20|(the|his|her|their|my|your|early|late|mid)[- ]'?)([0-9])0'?s\\b", .write = say_decade},
    {"\\b([0-9][0-9.,]*[0-9]|[0-9]) ?(°[CF]|[A-Za-z]+(/[hs])?)\\b(\\.( [a-z]))?", .write = say_unit},
    {"(^|\\(|\\b(" BEFORE_YEAR ") )" YEAR, .write = say_year},
    {"([0-9]) 1/2\\b", .replacement = "\1 and a half"},
    {"(^| )1/2( |$)", .replacement = " one half "},
    {"(^| )1/3( |$)", .replacement = " one third "},
    {"(^| )2/3( |$)", .replacement = " two thirds "},
    {"(^| )1/4( |$)", .replacement = " one quarter "},
    {"(^| )3/4( |$)", .replacement = " three quarters "},
    /* Pauses */
    {" +(--?|–) +|--|–", .replacement = " — "},
    {"  +", .replacement = " "},
};

enum { RULES = sizeof rules / sizeof *rules };

static regex_t compiled[RULES];
static bool all_compiled;

static void compile(void)
{
    all_compiled = true;
    for (size_t i = 0; i < RULES; i++)
        all_compiled = all_compiled && !regcomp(&compiled[i], rules[i].pattern, REG_EXTENDED);
}

static bool replace(const struct match *m, const char *replacement)
{
    for (; *replacement; replacement++)
        if ((unsigned char)*replacement < GROUPS)
            dg_buffer_append(m->out, m->group[(int)*replacement].bytes, m->group[(int)*replacement].length);
        else
            dg_buffer_append(m->out, replacement, 1);
    return true;
}

/* No pattern matches an empty string. */
static void apply(struct dg_buffer *out, size_t rule, struct dg_string text, enum dg_accent accent)
{
    regoff_t done = 0;
    regmatch_t found[GROUPS] = {{0, (regoff_t)text.length}};
    while (!regexec(&compiled[rule], text.bytes, GROUPS, found, REG_STARTEND)) {
        struct match m = {.out = out, .after = text.bytes + found->rm_eo, .accent = accent};
        for (int i = 0; i < GROUPS; i++)
            m.group[i] = found[i].rm_so < 0 ? DG_STRING("")
                                            : (struct dg_string){text.bytes + found[i].rm_so,
                                                                 found[i].rm_eo - found[i].rm_so};
        dg_buffer_append(out, text.bytes + done, (size_t)(found->rm_so - done));
        if (!(rules[rule].write ? rules[rule].write(&m) : replace(&m, rules[rule].replacement)))
            dg_buffer_append(out, m.group->bytes, m.group->length);
        done = found->rm_eo;
        *found = (regmatch_t){done, (regoff_t)text.length};
    }
    dg_buffer_append(out, text.bytes + done, text.length - (size_t)done);
}

/* Characters */

/* NULL for Latin, and for what belongs to no one script. */
static const char *foreign_script(uint32_t character)
{
    const uc_script_t *script = uc_script(character);
    bool readable = !script || !strcmp(script->name, "Latin") || !strcmp(script->name, "Common") ||
                    !strcmp(script->name, "Inherited");
    return readable ? NULL : script->name;
}

static uint32_t plain_form(uint32_t character)
{
    if (character == U'’' || character == U'‘')
        return '\'';
    if (character == U'−')
        return '-';
    bool is_silent = uc_is_general_category_withtable(
        character, UC_CATEGORY_MASK_C | UC_CATEGORY_MASK_Z | UC_CATEGORY_MASK_So | UC_CATEGORY_MASK_Sk |
                       UC_CATEGORY_MASK_M);
    if (uc_is_general_category_withtable(character, UC_CATEGORY_MASK_Cf | UC_CATEGORY_MASK_M))
        return 0;
    return is_silent && character != U'°' && character != '`' && character != '^' ? ' ' : character;
}

/* A Greek letter on its own is a symbol, which espeak-ng names. */
static const char *keep_readable(struct dg_buffer *out, struct dg_string text)
{
    const char *foreign = NULL;
    long balance = 0;
    for (bool in_foreign = false; text.length;) {
        uint32_t character = plain_form(dg_utf8_take(&text)), next = 0;
        const char *script = foreign_script(character);
        dg_utf8_decode(text.bytes, text.length, &next);
        if (script && !in_foreign && !strcmp(script, "Greek") && !foreign_script(next))
            script = NULL;
        if (script && !in_foreign) {
            foreign = script;
            dg_buffer_append_text(out, " ");
            dg_buffer_append_text(out, script);
            dg_buffer_append_text(out, " text ");
        } else if (!script && character) {
            dg_utf8_append(out, character);
        }
        balance += script ? 1 : -(long)uc_is_alpha(character);
        in_foreign = script || (in_foreign && !uc_is_alnum(character));
    }
    return balance > 0 ? foreign : NULL;
}

/* Without a mark at its end the voice would break off. */
static void close_sentence(struct dg_buffer *out, struct dg_string text)
{
    text = dg_utf8_trim(text);
    dg_buffer_append(out, text.bytes, text.length);
    uint32_t last = '.';
    while (text.length)
        last = dg_utf8_take(&text);
    if (uc_is_alnum(last) || last == '%')
        dg_buffer_append_text(out, ".");
}

const char *dg_spell(struct dg_buffer *out, struct dg_string sentence, enum dg_accent accent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compile);
    struct dg_buffer drafts[2] = {{0}};
    size_t length = 0;
    uint8_t *composed =
        u8_normalize(UNINORM_NFC, (const uint8_t *)sentence.bytes, sentence.length, NULL, &length);
    bool failed = !composed || !all_compiled;
    const char *foreign =
        failed ? NULL : keep_readable(drafts, (struct dg_string){(const char *)composed, length});
    for (size_t i = 0; !failed && i < RULES; i++) {
        dg_buffer_clear(&drafts[!(i % 2)]);
        apply(&drafts[!(i % 2)], i, dg_buffer_view(&drafts[i % 2]), accent);
        failed = drafts[0].failed || drafts[1].failed;
    }
    dg_buffer_clear(out);
    out->failed = failed;
    close_sentence(out, dg_buffer_view(&drafts[RULES % 2]));
    dg_buffer_free(&drafts[0]);
    dg_buffer_free(&drafts[1]);
    free(composed);
    return foreign;
}
