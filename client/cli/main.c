#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/cli/output.h"
#include "client/lib/dgemma.h"

static const struct dg_command *const commands[] = {
    &dg_ask_command,
    &dg_chat_command,
    &dg_edit_command,
    &dg_fill_command,
    &dg_pick_command,
    &dg_status_command,
    &dg_top_command,
    &dg_tokenize_command,
    &dg_unload_command,
    &dg_reload_command,
    NULL,
};

/* These words never start a prompt. Each runs the program dgemma-NAME that lies beside this one, which
 * keeps heavy libraries out of dgemma's own start. */
static const char *const external_commands[] = {"pull", "doctor", "lsp", "http", NULL};

static void *allocate_or_exit(size_t size)
{
    void *memory = malloc(size);
    if (!memory) {
        fputs("dgemma: out of memory\n", stderr);
        exit(DG_EXIT_FAILED);
    }
    return memory;
}

static void print_overview(void)
{
    puts("Usage: dgemma [--socket PATH] [COMMAND] [OPTIONS] [PROMPT...]\n\nCommands (ask is the default):");
    for (const struct dg_command *const *command = commands; *command; command++)
        printf("  %-10s%s\n", (*command)->name, (*command)->summary);
    puts("\n'dgemma COMMAND --help' lists a command's options, and 'dgemma --version' prints the release.\n"
         "Exit status: 0 done, 1 failed, 2 bad usage, 3 no daemon, 4 cut short by a limit.\n");
}

/* The place where a command's name may stand: after the flags that all commands share. */
static int command_position(int argc, char **argv)
{
    int at = 1;
    while (at < argc) {
        if (strcmp(argv[at], "--socket") == 0)
            at += 2;
        else if (strncmp(argv[at], "--socket=", 9) == 0 || strcmp(argv[at], "--no-ring") == 0)
            at++;
        else
            break;
    }
    return at;
}

static void remove_argument(int *argc, char **argv, int at)
{
    memmove(argv + at, argv + at + 1, (*argc - at) * sizeof *argv);
    --*argc;
}

static int run_external(const char *name, char **argv)
{
    char self[PATH_MAX] = "", program[PATH_MAX + 32];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) {
        dg_say("cannot find the program for '%s': /proc/self/exe: %m", name);
        return DG_EXIT_FAILED;
    }
    snprintf(program, sizeof program, "%.*s/dgemma-%s", (int)(strrchr(self, '/') - self), self, name);
    argv[0] = program;
    execv(program, argv);
    dg_say("'%s' is not installed (%s: %m); to ask this, write 'dgemma ask %s ...'", name, program, name);
    return DG_EXIT_USAGE;
}

static int run_command(const struct dg_command *command, bool named, int argc, char **argv)
{
    struct dg_invocation invocation;
    int status = DG_EXIT_DONE;
    if (dg_parse_flags(&invocation, command, argv + 1, argc - 1) < 0) {
        status = DG_EXIT_USAGE;
    } else if (dg_flag_given(&invocation, "help")) {
        if (!named)
            print_overview();
        dg_print_help(command);
    } else {
        status = command->run(&invocation);
    }
    json_decref(invocation.flags);
    json_decref(invocation.options);
    return status;
}

static int dispatch(int argc, char **argv)
{
    int at = command_position(argc, argv);
    const char *name = at < argc ? argv[at] : "";
    if (strcmp(name, "--version") == 0) {
        printf("dgemma %s\n", dgemma_version());
        return DG_EXIT_DONE;
    }
    for (const struct dg_command *const *command = commands; *command; command++)
        if (strcmp(name, (*command)->name) == 0) {
            remove_argument(&argc, argv, at);
            return run_command(*command, true, argc, argv);
        }
    for (const char *const *external = external_commands; *external; external++)
        if (strcmp(name, *external) == 0) {
            remove_argument(&argc, argv, at);
            return run_external(name, argv);
        }
    return run_command(&dg_ask_command, false, argc, argv);
}

int main(int argc, char **argv)
{
    json_set_alloc_funcs(allocate_or_exit, free);
    int status = dispatch(argc, argv);
    int failure = dg_flush();
    if (failure) {
        dg_say("cannot write the output: %s", strerror(-failure));
        return DG_EXIT_FAILED;
    }
    /* A shell stops a loop or a script only when its child really died of the signal. */
    if (status > DG_EXIT_SIGNAL) {
        signal(status - DG_EXIT_SIGNAL, SIG_DFL);
        raise(status - DG_EXIT_SIGNAL);
    }
    return status;
}
