// Usage: node vscode.js EXTENSION
// Drives the extension on the demo model, through the part of VS Code's API that it uses.
"use strict";
const assert = require("assert");
const Module = require("module");
const folder = process.argv[2];
const settings = require(`${folder}/package.json`).contributes.configuration.properties;

const hooks = { warning: assert.fail };
const keep = (name) => (...args) => (hooks[name] = args.at(-1));
const next = (name) => new Promise((resolve) => (hooks[name] = resolve));
let command = ["/nonexistent/dgemma"];

class Range {
    constructor(startLine, startCharacter, endLine, endCharacter) {
        this.start = { line: startLine, character: startCharacter };
        this.end = { line: endLine, character: endCharacter };
    }
}

const vscode = {
    Range,
    InlineCompletionItem: function (insertText, range) {
        Object.assign(this, { insertText, range });
    },
    CodeAction: function (title) {
        this.title = title;
    },
    WorkspaceEdit: class extends Array {
        replace(uri, range) {
            this.push(range);
        }
    },
    CodeActionKind: { Empty: { append: String } },
    ProgressLocation: {},
    languages: {
        registerInlineCompletionItemProvider: keep("inline"),
        registerCodeActionsProvider: keep("actions"),
    },
    commands: { registerCommand: keep("execute") },
    window: {
        showErrorMessage: (message) => hooks.error(message),
        showWarningMessage: (message) => /toy model/.test(message) || hooks.warning(message),
        withProgress() {},
    },
    workspace: {
        getConfiguration: () => ({ get: () => command }),
        onDidChangeTextDocument: keep("change"),
        onDidCloseTextDocument() {},
        onDidChangeConfiguration() {},
        applyEdit: async (edit) => hooks.edit(edit) ?? true,
    },
};
const load = Module._load;
Module._load = (name, ...rest) => (name === "vscode" ? vscode : load(name, ...rest));

async function main() {
    const extension = require(folder);
    extension.activate({ subscriptions: [] });
    const document = { uri: "file:///a", version: 1, getText: () => "top\r\n😀 3 4  9 10\r\n" };
    const complete = (character) =>
        hooks.inline.provideInlineCompletionItems(document, { line: 1, character }, { triggerKind: 0 });
    const fix = async () => {
        const context = { diagnostics: [], triggerKind: 1 };
        const [action] = await hooks.actions.provideCodeActions(document, new Range(1, 0, 2, 0), context);
        await hooks.execute(...action.command.arguments);
    };

    const error = next("error");
    assert.equal(await complete(7), undefined);
    assert.match(await error, /ENOENT/);

    command = settings["dgemma.command"].default;
    await complete(7);
    document.version++;
    hooks.change({ document, contentChanges: [{ range: new Range(1, 7, 1, 7), text: "5 " }] });
    assert.deepEqual(await complete(9), [{ insertText: "6 7 8", range: new Range(1, 9, 1, 9) }]);

    const edit = next("edit");
    await fix();
    assert.deepEqual([...(await edit)], [new Range(1, 0, 2, 0)]);

    hooks.edit = () => assert.fail("a stale edit was applied");
    document.version++; // a change that the server has yet to hear of
    const warning = next("warning");
    await fix();
    assert.match(await warning, /refused the edit/);
    await extension.deactivate();
    console.log("passed");
}

main();
