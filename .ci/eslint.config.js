import js from "@eslint/js";
import globals from "globals";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["**/dist/"] },
  js.configs.recommended,
  { files: ["internal/**"], languageOptions: { globals: globals.browser } },
  { files: ["test/**", "bench/**"], languageOptions: { globals: globals.node } },
  {
    files: ["clients/node/src/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { project: "clients/node/tsconfig.json", tsconfigRootDir: `${import.meta.dirname}/..` } },
  },
);
